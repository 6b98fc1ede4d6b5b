kind: bic
