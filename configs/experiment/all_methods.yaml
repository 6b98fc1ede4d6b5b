# @package _global_
# Every method at its own defaults, without the paper's K or a projection.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: flowers,corel5k,dogs
      feature: resnet152,swintf,dinov2
      projection: none
      presets.cprr.k: 'null'
      presets.lhrr.k: 'null'
      presets.rfe.k: 'null'
      rerank: auto,aqe,bfstree,cas,contextrr,corgraph,cprr,diffusion,ecn,gnn,kreciprocal,lhrr,rdpac,recknngraph,rfe,rkgraph,rlrecom,rlsim,superglobal
