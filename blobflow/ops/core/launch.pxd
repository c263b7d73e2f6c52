from ...devices.blob cimport Blob
from ...devices.device cimport Device
from .base cimport TensorState, blob_of, region_of
from .call cimport Call
