"""What t-SNE and UMAP share: the neighbour graph, the stored state, and out-of-sample embedding."""
