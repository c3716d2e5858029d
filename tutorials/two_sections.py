# %% [markdown]
# # Align two sections
#
# Two sections of generated tissue lie at different angles, and a part of one is torn off.
# With your own data, start from two AnnData objects with positions in `obsm["spatial"]`.

# %%
import stwarp as st

atlas = st.datasets.toy_atlas()
section = st.datasets.toy_section(atlas, genes=True, rng=1)
reference = st.datasets.toy_section(atlas, genes=True, rng=2)
reference = reference[reference.obsm["truth"][:, 2] < 4800].copy()

# %% [markdown]
# One call finds the pose and the warp. It compares shared genes here, and would compare density without them.

# %%
st.tl.align(section, reference)
transform = st.get.transform(section)
print(transform.quality)
st.pl.alignment(section, reference)

# %% [markdown]
# Keep only the cells that both sections share.

# %%
shared = section[section.obs["spatial_aligned_overlap"] > 0.5]
shared_in_reference = reference[transform.inverse.overlap(reference.obsm["spatial"]) > 0.5]
print(shared.n_obs, shared_in_reference.n_obs)
