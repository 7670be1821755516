_target_: uq_bench.postprocessing.scores.vim.VirtualLogit
dimensions: null # size of the principal subspace; null: half the rank of the training features
