"""Training in PyTorch: recipes, augmentation, losses and the loop."""

import os

# PyTorch's CPU threads spin while they wait for each other, by default 300,000 times. When another
# program holds a core, they spin away the turn of the thread that they wait for, at every layer.
# This is still long enough to span the gap between two layers. It is read as torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
