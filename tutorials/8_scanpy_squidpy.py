# %% [markdown]
# # From vendor files to regions, with scanpy and squidpy
#
# Needs `scanpy` and `squidpy`. Read Xenium's own files as usual.

# %%
import pandas as pd
import scanpy as sc
import squidpy as sq

import stwarp as st

folder = st.datasets.fetch("xenium_brain")
adata = sc.io.read_10x_h5(folder / "cell_feature_matrix.h5")
adata.obsm["spatial"] = pd.read_csv(folder / "cells.csv.gz")[["x_centroid", "y_centroid"]].to_numpy()
sc.pp.filter_cells(adata, min_counts=1)
sc.pp.normalize_total(adata)
sc.pp.log1p(adata)

# %% [markdown]
# This is only a part of a section, so say what is known of it, and let its gene patterns help.

# %%
atlas = st.Atlas.allen()
st.tl.align_atlas(adata, atlas, um_per_unit=1, plane="coronal", features="expression")
st.tl.roll_up(adata, atlas, regions=["Isocortex", "CA1", "CA3", "DG", "fiber tracts", "TH"])
adata = adata[adata.obs["atlas_group"].notna()].copy()

# %% [markdown]
# Regions are ordinary categories, with the atlas's colours.

# %%
sq.pl.spatial_scatter(adata, shape=None, color="atlas_group", size=1)
sc.pl.dotplot(adata, ["Slc17a7", "Neurod6", "Prox1", "Gjc3"], groupby="atlas_group")
sq.gr.spatial_neighbors_knn(adata)
sq.gr.interaction_matrix(adata, cluster_key="atlas_group")
print(adata.uns["atlas_group_interactions"])
