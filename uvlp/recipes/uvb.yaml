# U-VisualBERT: BERT-base over tags and region features.
model:
  visual: regions
objectives:
  rem: false
  regions: true
data:
  flip: false
  doubtful_tags: true
train:
  epochs: 10
  batch: 144
  lr: 6.0e-5
  new_lr_scale: 1
  warmup: 0.02
