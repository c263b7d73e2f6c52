// The hazard rule: which earlier users of a resource a new one has to follow.
//
//   W1 ──▶ R1 ──▶ W2      a reader waits for the last writer (RAW);
//    ├───▶ R2 ──▶ W2      a writer waits for the readers since (WAR)
//    └──────────▶ W2      and for that writer (WAW)
//
// It holds for each element, so users of disjoint boxes do not meet.
//
// The graph applies it to pending tasks, and hazards.pyx to any other sequence. Only the race
// checker has a rule of its own, so that it can find a fault in this one.
#pragma once

#include <memory>

#include "box_tree.hpp"

namespace core {

struct Resource;

// One user's use of a resource, or of one box of it.
struct Access : Holder {
  Resource* resource = nullptr;
  const Bounds* box = nullptr;  // null: all of it. It is read only until the access has entered.
  bool writes = false;
  bool counts_write = false;  // for `version`: one of a task's writes to the resource does
  Links<Access> of_readers;
};

// The accesses to one resource that a new one may have to follow.
class Frontier {
 public:
  // Calls `follow` with the user of each access that conflicts, the last writer's first.
  template <class Follow>
  void look(const Bounds* box, bool writes, Follow follow) {
    if (writer) follow(writer->user);
    if (writes)
      for (Access& reader : readers) follow(reader.user);
    if (!parts) return;
    for (BoxNode* node = parts->writers.search(box); node; node = node->next_found)
      follow(node->holder->user);
    for (BoxNode* node = writes ? parts->readers.search(box) : nullptr; node;
         node = node->next_found)
      follow(node->holder->user);
  }

  void find(const Access& access, std::vector<void*>& users) {
    look(access.box, access.writes, [&](void* user) { users.push_back(user); });
  }

  void enter(Access& access) {
    const Bounds* box = access.box;
    if (box && !parts) parts.reset(new Parts{BoxTree(*box), BoxTree(*box)});
    if (!access.writes) return box ? parts->readers.add(box, access) : readers.append(access);
    if (box && writer) parts->writers.add(nullptr, *writer);
    while (Access* reader = readers.pop())
      if (box) parts->readers.add(nullptr, *reader);
    writer = box ? nullptr : &access;
    if (!parts) return;
    parts->writers.cut(box), parts->readers.cut(box);
    if (box) parts->writers.add(box, access);
  }

  // All that it follows must be over.
  void leave(Access& access) {
    if (writer == &access) writer = nullptr;
    else if (readers.has(access)) readers.remove(access);
    else if (parts) (access.writes ? parts->writers : parts->readers).remove(access);
  }

  // Whether the writers here replace every element of `box`.
  bool is_written(const Bounds* box) { return writer || (parts && parts->writers.covers(box)); }

 private:
  struct Parts {
    BoxTree writers, readers;
  };

  // Of all of it. A write to a part moves them into the trees.
  Access* writer = nullptr;
  List<Access, &Access::of_readers> readers;  // since `writer`
  std::unique_ptr<Parts> parts;  // once a part is used. A write cuts its box out of both trees.
};

}  // namespace core
