# Learning by Hallucinating. Its own schedule is not in the supplement, so it has U-VisualBERT's.
extends: uvb
model:
  attributes: append
  hallucinator_layers: 2
objectives:
  mapping: true
