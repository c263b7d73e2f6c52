cpdef tuple running_outside(str folder, str exempt)
cpdef object plain_function_name(fn)
cpdef unsigned long long thread_serial() noexcept
cpdef void hide(container) noexcept
cpdef void reveal(container) noexcept
