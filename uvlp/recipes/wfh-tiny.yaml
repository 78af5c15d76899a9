# uvb-tiny with a hallucinator and a small dictionary.
extends: uvb-tiny
model:
  attributes: append
  hallucinator_layers: 2
  dictionary_words: 64
objectives:
  mapping: true
