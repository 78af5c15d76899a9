# For the generated scenes: about a minute a task.
all:
  train: {steps: 500, batch: 32, micro_batch: 32, lr: 1.0e-3, new_lr_scale: 2}
  checkpoint: {every: 500, keep: 1}
  log: {every: 100, validate_every: 500}
  data: {held_out: 256}
vqa: {}
nlvr2:
  train: {batch: 16, micro_batch: 16, lr: 4.0e-4}
  task: {adapt_epochs: 0.1, adapt_batch: 16}
snli-ve: {}
retrieval:
  train: {batch: 8, micro_batch: 8}
  task: {negatives: 5, negative_images: 2}
refcoco:
  train: {steps: 400}
