# Pretrained Swin-T and a two-layer BERT: a few thousand photos in half an hour on two cores.
model:
  vision: swin_tiny_patch4_window7_224.ms_in1k
  image_size: 224
  fusion: google/bert_uncased_L-2_H-128_A-2
  frozen_blocks: 12
data:
  expressions: 4
train:
  steps: 800
  batch: 16
  micro_batch: 16
  lr: 5.0e-4
  new_lr_scale: 4
checkpoint:
  every: 200
log:
  validate_every: 400
