# U-VisualBERT with a two-layer BERT from scratch: under a minute on two cores.
extends: tiny
model:
  visual: regions
objectives:
  rem: false
  regions: true
data:
  flip: false
  doubtful_tags: true
train:
  steps: 600
  batch: 32
  micro_batch: 32
checkpoint:
  every: 600
log:
  every: 100
  validate_every: 600
