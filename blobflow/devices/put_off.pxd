from .storage cimport Storage
