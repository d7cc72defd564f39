"""Memory by arithmetic: what each model needs, which card it gets, and what its worker may take.

Nothing here imports torch or downloads weights. Each task's own figures are in its folder, in `estimate.py`.
"""
