name: pca
dimensions: 64
whiten: false
