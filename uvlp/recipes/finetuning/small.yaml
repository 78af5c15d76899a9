# For a two-layer fusion encoder and a few thousand examples.
all:
  train: {steps: 1000, batch: 32, micro_batch: 32, lr: 3.0e-4, new_lr_scale: 3}
  checkpoint: {every: 500, keep: 2}
  log: {every: 50, validate_every: 500}
  data: {held_out: 256}
vqa: {}
nlvr2:
  task: {adapt_epochs: 1, adapt_batch: 32}
snli-ve: {}
retrieval:
  train: {steps: 400, batch: 8, micro_batch: 8}
  task: {negatives: 7, negative_images: 4}
refcoco: {}
