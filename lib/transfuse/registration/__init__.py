"""Registration and deghosting. See docs/alignment.md, docs/multimodal.md and docs/deghosting.md.

`single_modality.register_frames` and `multimodal.register_multimodal` estimate where each frame
lies, and return a `warping.WarpedStack`. `compositing.plan_fills` and `composite_frames` turn that
into a `Stack` in which missing pixels and moving objects are replaced from other frames.

Single-modality registration is built in layers: `patch_matching` measures local displacements,
`transform_fitting` fits and cross-validates a transform, `pairwise` runs both from coarse to fine
(from a guess by `global_search` if need be), and `keyframes` chains the pairs along a stack.
"""
