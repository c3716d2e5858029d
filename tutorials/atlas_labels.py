# %% [markdown]
# # Label sections from an atlas
#
# This uses a small generated atlas. For a mouse brain, take `st.Atlas.allen()`.

# %%
import anndata as ad

import stwarp as st

atlas = st.datasets.toy_atlas()
section = st.datasets.toy_section(atlas, level=3200, tilt=5)

st.tl.align_atlas(section, atlas, um_per_unit=1)
print(st.get.transform(section).quality)
st.pl.atlas(section, atlas)

# %% [markdown]
# Larger regions need no new fit. Cells near a border have low confidence.

# %%
st.tl.roll_up(section, atlas, depth=1)
print(section.obs.loc[section.obs["atlas_confidence"] > 0.7, "atlas_group"].value_counts())

# %% [markdown]
# Sections of one brain share a cutting angle and have an order, so fit them together.

# %%
levels = [1800, 2300, 2800, 3300]
brain = ad.concat(
    {str(level): st.datasets.toy_section(atlas, level=level, tilt=5, rng=level) for level in levels},
    label="section",
    index_unique="-",
)
brain.obs["z"] = brain.obs["section"].astype(float)

st.tl.align_atlas(brain, atlas, library_key="section", z_key="z", um_per_unit=1)
st.pl.atlas(brain, atlas, library_id="2300")
