// The words of ../../philox.py.

struct PhiloxStart {
  std::uint64_t seed, task, block;
};

// Calls `visit(index, word)` for a chunk's share of `size` words. Batches of blocks fill vectors.
template <class Visit>
INLINE void for_words(Chunk chunk, PhiloxStart start, Index size, Visit visit) {
  using Half = std::uint32_t;
  constexpr Index BLOCKS = 64, WORDS = 4 * BLOCKS;
  Range mine = chunk.share_of((size + WORDS - 1) / WORDS);
  for (Index batch = mine.start; batch < mine.stop; batch++) {
    Half c0[BLOCKS], c1[BLOCKS], c2[BLOCKS], c3[BLOCKS], words[WORDS];
    Half k0 = start.seed, k1 = start.seed >> 32;
    for (Index i = 0; i < BLOCKS; i++) {
      std::uint64_t block = start.block + batch * BLOCKS + i;
      c0[i] = block, c1[i] = block >> 32, c2[i] = start.task, c3[i] = start.task >> 32;
    }
    for (int round = 0; round < 10; round++, k0 += 0x9E3779B9, k1 += 0xBB67AE85)
      for (Index i = 0; i < BLOCKS; i++) {
        Half high0 = c0[i] * 0xD2511F53ull >> 32, low0 = c0[i] * 0xD2511F53u;
        Half high2 = c2[i] * 0xCD9E8D57ull >> 32, low2 = c2[i] * 0xCD9E8D57u;
        c0[i] = high2 ^ c1[i] ^ k0, c1[i] = low2;
        c2[i] = high0 ^ c3[i] ^ k1, c3[i] = low0;
      }
    for (Index i = 0; i < BLOCKS; i++) {
      words[4 * i] = c0[i], words[4 * i + 1] = c1[i];
      words[4 * i + 2] = c2[i], words[4 * i + 3] = c3[i];
    }
    const Index count = std::min(WORDS, size - batch * WORDS);
    for (Index i = 0; i < count; i++) visit(batch * WORDS + i, words[i]);
  }
}

template <class>
void random_words(Chunk chunk, const PhiloxStart* start, std::uint32_t* out, Index size) {
  for_words(chunk, *start, size, [=](Index i, std::uint32_t word) INLINED { out[i] = word; });
}

template <class>
void random_mask(Chunk chunk, const std::uint64_t* key, bool* out, Index size, Index least) {
  const PhiloxStart start = {key[0], key[1], 0};
  for_words(chunk, start, size, [=](Index i, Index word) INLINED { out[i] = word >= least; });
}
