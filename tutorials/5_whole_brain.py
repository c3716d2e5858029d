# %% [markdown]
# # A whole brain
#
# Sections of one brain share a cutting angle and have an order, so they are fitted together. These are generated from
# the Allen atlas, bent, and laid at random angles, so that the answer is known.

# %%
import anndata as ad
import numpy as np

import stwarp as st

atlas = st.Atlas.allen()
levels = range(3600, 10_000, 1800)
sections = {f"slide {n}": st.datasets.toy_section(atlas, level=level, tilt=4, rng=n) for n, level in enumerate(levels)}
brain = ad.concat(sections, label="section", index_unique="-")

# %% [markdown]
# `z_key` names a column of depths, or gives them by section. A rank is enough.

# %%
st.tl.align_atlas(
    brain, atlas, library_key="section", z_key={name: n for n, name in enumerate(sections)}, um_per_unit=1
)
print("Median error in µm:", np.median(np.linalg.norm(brain.obsm["atlas"] - brain.obsm["truth"], axis=1)))
st.pl.montage(brain)
st.pl.plane(brain, atlas)

# %% [markdown]
# The report puts the sections that need a look first.

# %%
st.report(brain, atlas, "brain.html")
