# A frozen Swin-T and a pretrained two-layer BERT: a few thousand photos on two cores.
model:
  vision: swin_tiny_patch4_window7_224.ms_in1k
  image_size: 224
  fusion: google/bert_uncased_L-2_H-128_A-2
  frozen_blocks: 12
  finetuning: small
objectives:
  rem_weight: 10
data:
  expressions: 8
train:
  steps: 4000
  batch: 16
  micro_batch: 16
  lr: 1.0e-3
  new_lr_scale: 2
checkpoint:
  every: 1000
log:
  every: 50
  validate_every: 1000
