kind: idsc
