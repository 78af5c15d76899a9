# A two-stage Swin and a two-layer BERT from scratch. Downloads nothing; minutes on two cores.
model:
  vision: swin_tiny_patch4_window7_224
  image_size: 64
  vision_width: 32
  vision_depths: [1, 2]
  vision_window: 4
  fusion: null
  fusion_width: 64
  fusion_layers: 2
  dropout: 0
  compile: off
  finetuning: tiny
objectives:
  rem_weight: 10
data:
  expressions: 4
  held_out: 256
train:
  steps: 1200
  batch: 16
  micro_batch: 16
  lr: 2.0e-3
  new_lr_scale: 1
checkpoint:
  every: 400
log:
  every: 50
  validate_every: 400
