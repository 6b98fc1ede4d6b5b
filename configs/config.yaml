defaults:
  - _self_
  - feature: null
  - projection: none
  - ranking: default
  - rerank: none
  - rerank@then: null  # later steps of a chain: then=cprr then.k=40
  - rerank@then2: null
  - rerank@then3: null
  - protocol: auto
  - dataset: digits  # after the groups whose defaults it sets
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

fuse: []         # more features, fused with `feature`: names of feature configs or of timm models
seed: 0
backend: native  # or udlf, or auto: UDLF's binary if there is one
device: auto     # or cpu, cuda, cuda:1, mps
export: []       # any of features, udlf, udlf_matrix, trec, embeddings, context
out: null        # a new directory in outputs/; for a sweep, one in multirun/ named after the command
data_dir: ${oc.env:CTXEXP_DATA,null}
cache_dir: ${oc.env:CTXEXP_CACHE,null}
shards: 1        # for `ctxexp extract`: the number of jobs
shard: null
presets: {}      # a dataset's own defaults, for methods by name and for the protocol

hydra:
  output_subdir: null
  job:
    chdir: false
  sweep:
    subdir: .
