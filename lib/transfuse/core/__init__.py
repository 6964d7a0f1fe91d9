"""Both papers, complete: TransFuse (Qu et al. 2022) and edge-feature fusion (Tian et al. 2023).

Every function takes and returns tensors, on the device of its input. Start with `fusion`, which
holds each paper's method as one function, and then follow the calls:

    step          TransFuse              edge features
    network       models.transfuse       models.dense, models.attention
    training      transforms, losses     losses
    fusion rule   rules                  focus, decision

`filters`, `guided_filter`, `morphology` and `colour` hold the standard image operations that they
use. docs/papers.md lists our choices where a paper is silent.
"""
