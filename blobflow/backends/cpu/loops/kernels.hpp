// Included once for each instruction set, in a namespace that has VECTOR_BYTES and TILE_VECTORS.

#include "vectors.hpp"
#include "functions.hpp"
#include "moves.hpp"
#include "conversions.hpp"
#include "instructions.hpp"
#include "packing.hpp"
#include "tiles.hpp"
#include "contraction.hpp"
#include "winograd.hpp"
#include "attention.hpp"
#include "columns.hpp"
#include "updates.hpp"
#include "windows.hpp"
#include "unpadded.hpp"
#include "philox.hpp"
#include "rows.hpp"
#include "labels.hpp"

constexpr Kernel KERNELS[] = {
    KERNEL(sum_rows),       KERNEL(centred_squares), KERNEL(normalize),
    KERNEL(backward_sums),  KERNEL(backward_input),  KERNEL(contract),
    KERNEL(sgd),            KERNEL(adam),            KERNEL(frame),
    KERNEL(max_forward),    KERNEL(max_backward),    KERNEL(average),
    KERNEL(depthwise),      KERNEL(depthwise_filter_gradient),
    KERNEL(add_up),         KERNEL(write_stats),     KERNEL(update_running),
    KERNEL(finish_sums),    KERNEL(mend_padding),    KERNEL(count_step),
    KERNEL(random_words),   KERNEL(random_mask),
    KERNEL(attention),      KERNEL(attention_backward),
    KERNEL(winograd),       KERNEL(winograd_weights), KERNEL(winograd_filter_gradient),
    KERNEL(check_range),    KERNEL(take_rows),       KERNEL(put_rows),
    KERNEL(group_places),   KERNEL(combine_rows),    KERNEL(read_labels),
    KERNEL(add_losses),     KERNEL(count_up),
    {"combine_integers", Adapter<combine_rows<Index>>::signature, ENTRY(combine_rows<Index>), {}},
    {},
};

constexpr Build BUILD = {KERNELS, OPERATIONS};
