# The paper's appendix. Its retrieval takes one true pair on each of 16 GPUs.
all:
  train: {epochs: 10, new_lr_scale: 10}
  checkpoint: {keep: 2}
vqa:
  train: {batch: 256, lr: 5.0e-5}
nlvr2:
  train: {batch: 128, lr: 1.0e-5}
  task: {adapt_epochs: 10, adapt_batch: 256}
snli-ve:
  train: {epochs: 5, batch: 256, lr: 7.0e-5}
retrieval:
  train: {batch: 16, micro_batch: 1, lr: 5.0e-5}
refcoco: # not in the paper
  train: {batch: 128, lr: 5.0e-5, new_lr_scale: 1}
