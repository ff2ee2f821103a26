"""What every layer is built on: configs, weights, masks, and symbolic and compiled calls."""
