// What a cross-entropy does once for each row. Its passes over the classes are in softmax.py.

// The `rows` labels from `start` on become `chosen`, with -1 for an ignored one.
template <class T>
void read_labels(Chunk chunk, const Index* labels, Index count, Index start, Index rows,
                 Index classes, Index ignored, Index is_mean, Index fault, std::int32_t* chosen,
                 T* losses, T* divisor) {
  *divisor = is_mean ? count - std::count(labels, labels + count, ignored) : 1;
  for (Index row = 0; row < rows; row++) {
    const Index label = labels[start + row];
    if (label != ignored && (label < 0 || label >= classes))
      return void(*chunk.report = {fault, label, classes});
    chosen[row] = label == ignored ? -1 : label;
    losses[row] = 0;  // without classes, nothing else writes it
  }
}

template <class T>
void add_losses(Chunk, const T* losses, Index rows, const T* divisor, T* loss) {
  *loss = std::accumulate(losses, losses + rows, 0.0) / *divisor;
}
