# The paper to the letter. Prepare its store with `--fit crop`.
model:
  patch_locations: false
  piece_order: false
objectives:
  bce_over_patches: sum
data:
  fit: crop
  flip: false
  expressions: 1
  doubtful_tags: true
wording:
  ordinals: false
  relations: false
  colours: false
  varied: false
train:
  new_lr_scale: 1
