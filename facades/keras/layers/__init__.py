"""Keras's built-in layers."""

# ruff: noqa: F401
from graphkiln.keras._core.layer import Layer
from graphkiln.keras._core.layer import layer_of as deserialize
from graphkiln.keras._core.modules import add_module as _add_module
from graphkiln.keras._operations.keras2 import TensorFlowOpLayer
from graphkiln.keras.layers import _applications
from graphkiln.keras.layers._activations import (
    ELU,
    Activation,
    ActivityRegularization,
    Identity,
    LeakyReLU,
    Masking,
    PReLU,
    ReLU,
    Softmax,
    ThresholdedReLU,
)
from graphkiln.keras.layers._attention import AdditiveAttention, Attention, GroupedQueryAttention, MultiHeadAttention
from graphkiln.keras.layers._convolution import (
    Conv1D,
    Conv1DTranspose,
    Conv2D,
    Conv2DTranspose,
    Conv3D,
    Conv3DTranspose,
    DepthwiseConv1D,
    DepthwiseConv2D,
    SeparableConv1D,
    SeparableConv2D,
)
from graphkiln.keras.layers._dense import (
    Dense,
    EinsumDense,
    Embedding,
    RandomFourierFeatures,
    ReversibleEmbedding,
    TernaryDense,
)
from graphkiln.keras.layers._inputs import Input, InputLayer
from graphkiln.keras.layers._lambdas import Lambda
from graphkiln.keras.layers._locally_connected import LocallyConnected1D, LocallyConnected2D
from graphkiln.keras.layers._merging import (
    Add,
    Average,
    Concatenate,
    Dot,
    Maximum,
    Minimum,
    Multiply,
    Subtract,
    add,
    average,
    concatenate,
    dot,
    maximum,
    minimum,
    multiply,
    subtract,
)
from graphkiln.keras.layers._noise import (
    AlphaDropout,
    Dropout,
    GaussianDropout,
    GaussianNoise,
    SpatialDropout1D,
    SpatialDropout2D,
    SpatialDropout3D,
)
from graphkiln.keras.layers._normalization import (
    BatchNormalization,
    GroupNormalization,
    LayerNormalization,
    RMSNormalization,
    SyncBatchNormalization,
    UnitNormalization,
)
from graphkiln.keras.layers._pooling import (
    AdaptiveAveragePooling1D,
    AdaptiveAveragePooling2D,
    AdaptiveAveragePooling3D,
    AdaptiveMaxPooling1D,
    AdaptiveMaxPooling2D,
    AdaptiveMaxPooling3D,
    AveragePooling1D,
    AveragePooling2D,
    AveragePooling3D,
    GlobalAveragePooling1D,
    GlobalAveragePooling2D,
    GlobalAveragePooling3D,
    GlobalMaxPooling1D,
    GlobalMaxPooling2D,
    GlobalMaxPooling3D,
    MaxPooling1D,
    MaxPooling2D,
    MaxPooling3D,
)
from graphkiln.keras.layers._preprocessing.audio import MelSpectrogram, STFTSpectrogram
from graphkiln.keras.layers._preprocessing.augmentation import (
    AugMix,
    CutMix,
    Equalization,
    MixUp,
    Mosaic,
    RandAugment,
    RandomBrightness,
    RandomColorDegeneration,
    RandomColorJitter,
    RandomContrast,
    RandomCrop,
    RandomElasticTransform,
    RandomErasing,
    RandomFlip,
    RandomGaussianBlur,
    RandomGrayscale,
    RandomHeight,
    RandomHue,
    RandomInvert,
    RandomPerspective,
    RandomPosterization,
    RandomRotation,
    RandomSaturation,
    RandomSharpness,
    RandomShear,
    RandomTranslation,
    RandomWidth,
    RandomZoom,
    Solarization,
)
from graphkiln.keras.layers._preprocessing.categories import CategoryEncoding, Discretization, HashedCrossing, Hashing
from graphkiln.keras.layers._preprocessing.images import AutoContrast, CenterCrop, Resizing
from graphkiln.keras.layers._preprocessing.lookups import IntegerLookup, StringLookup
from graphkiln.keras.layers._preprocessing.pipeline import Pipeline
from graphkiln.keras.layers._preprocessing.scaling import Normalization, Rescaling
from graphkiln.keras.layers._preprocessing.text import TextVectorization
from graphkiln.keras.layers._reshaping import (
    Cropping1D,
    Cropping2D,
    Cropping3D,
    Flatten,
    Permute,
    RepeatVector,
    Reshape,
    UpSampling1D,
    UpSampling2D,
    UpSampling3D,
    ZeroPadding1D,
    ZeroPadding2D,
    ZeroPadding3D,
)
from graphkiln.keras.layers._sequences.cells import AbstractRNNCell, GRUCell, LSTMCell, SimpleRNNCell, StackedRNNCells
from graphkiln.keras.layers._sequences.recurrent import GRU, LSTM, RNN, ConvLSTM1D, ConvLSTM2D, ConvLSTM3D, SimpleRNN
from graphkiln.keras.layers._wrappers import Bidirectional, SpectralNormalization, TimeDistributed, Wrapper

Convolution1D, Convolution2D, Convolution3D = Conv1D, Conv2D, Conv3D
Convolution1DTranspose, Convolution2DTranspose = Conv1DTranspose, Conv2DTranspose
Convolution3DTranspose = Conv3DTranspose
SeparableConvolution1D, SeparableConvolution2D = SeparableConv1D, SeparableConv2D
MaxPool1D, MaxPool2D, MaxPool3D = MaxPooling1D, MaxPooling2D, MaxPooling3D
AvgPool1D, AvgPool2D, AvgPool3D = AveragePooling1D, AveragePooling2D, AveragePooling3D
GlobalMaxPool1D, GlobalMaxPool2D, GlobalMaxPool3D = GlobalMaxPooling1D, GlobalMaxPooling2D, GlobalMaxPooling3D
GlobalAvgPool1D, GlobalAvgPool2D = GlobalAveragePooling1D, GlobalAveragePooling2D
GlobalAvgPool3D = GlobalAveragePooling3D
GroupQueryAttention = GroupedQueryAttention

_PREPROCESSING = (
    CategoryEncoding, CenterCrop, Discretization, HashedCrossing, Hashing, IntegerLookup, Normalization, RandomContrast,
    RandomCrop, RandomFlip, RandomHeight, RandomRotation, RandomTranslation, RandomWidth, RandomZoom, Rescaling,
    Resizing, StringLookup, TextVectorization,
)  # fmt: skip
experimental = _add_module(__name__, "experimental")  # where they were until TensorFlow 2.6
_add_module(experimental.__name__, "preprocessing", **{layer.__name__: layer for layer in _PREPROCESSING})
