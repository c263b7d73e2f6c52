from .record cimport Record

cpdef void start_usage(Record record) noexcept
cpdef void stop_usage(Record record) noexcept
