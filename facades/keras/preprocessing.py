"""Where Keras 2 had some of `utils`."""

from graphkiln.keras import utils as _utils
from graphkiln.keras._core.modules import add_module as _add_module

image = _add_module(__name__, "image", load_img=_utils.load_img, img_to_array=_utils.img_to_array)
sequence = _add_module(__name__, "sequence", pad_sequences=_utils.pad_sequences)
