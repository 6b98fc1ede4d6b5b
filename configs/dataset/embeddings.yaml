# @package _global_
defaults:
  - override /projection: none
  - override /rerank: auto
dataset:
  name: embeddings
  path: null  # an array file, Parquet, JSON or text; a list of files is fused
  labels: null  # an array, a label per line, a table joined by name, or name:class
  names: null  # a name per line, where the file has none
  cameras: null  # like labels, for re-identification
  queries: null  # like path; lists then contain gallery items only
  query_labels: null
  query_names: null
  query_cameras: null
  judgements: null  # each query's easy, hard and junk items, or qrels: JSON or a table
  transpose: false  # true if each column is an item
  name_column: null  # in tables: a heading, or a position from 1
  label_column: null
  columns: null  # the vector's: all, one column, or FIRST:LAST
  header: null  # whether the first row of `path` is a header; null detects it
  decimal: auto  # auto, point or comma
