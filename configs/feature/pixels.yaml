kind: pixels
size: ${oc.select:presets.pixels.size,32}
