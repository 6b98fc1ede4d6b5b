# @package _global_
defaults:
  - override /projection: none
  - override /rerank: auto
dataset:
  name: rankings
  path: null  # a list for each item, best first: an array, text or a TREC run; a list of files is fused
  scores: null  # like path: the score of each listed item
  similarities: null  # whether larger scores are closer; null infers it from their order
  entries: auto  # auto, ids (from 0) or names
  labels: null  # an array, a label per line, a table joined by name, or name:class
  names: null  # a name per line, where the file has none
  cameras: null  # like labels, for re-identification
  name_column: null  # in tables: a heading, or a position from 1
  label_column: null
  header: null  # whether the first row of `path` is a header; null detects it
ranking:
  depth: null
