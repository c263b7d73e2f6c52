/* The work of a task, for every contender; and OpenMP's way to run a graph of such tasks. */
#include <stdint.h>

typedef struct {
  int32_t writes, count, reads[3];
} Node;

/* Takes time in proportion to `rounds`. Any wrong order of tasks shows in the cells. */
void work(uint64_t* cells, const Node* node, int64_t rounds) {
  uint64_t value = cells[node->writes] + node->writes + 1;
  for (int i = 0; i < node->count; i++) value = value * 31 + cells[node->reads[i]];
  for (int64_t i = 0; i < rounds; i++) value = (value ^ value >> 29) * 0xBF58476D1CE4E5B9u;
  cells[node->writes] = value;
}

void run_in_turn(uint64_t* cells, const Node* nodes, int64_t count, int64_t rounds) {
  for (int64_t i = 0; i < count; i++) work(cells, nodes + i, rounds);
}

/* With no rounds, the tasks are empty. */
void run_openmp(uint64_t* cells, const Node* nodes, int64_t count, int64_t rounds, int threads) {
#pragma omp parallel num_threads(threads)
#pragma omp single
  for (const Node* node = nodes; node < nodes + count; node++) {
#pragma omp task firstprivate(node) depend(inout : cells[node->writes]) \
    depend(iterator(i = 0 : node->count), in : cells[node->reads[i]])
    if (rounds) work(cells, node, rounds);
  }
}
