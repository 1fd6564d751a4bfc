// The aggregates that count a group's members or pick one of them.
//
// Groups are consecutive slots of an order. A group's members are the slots that one function takes into account.
// A pick is a row, and the row after the table's last stands for "none".
#pragma once

#include "../window/rows.cuh"

struct MemberArgs {
  const u32* order;
  BitIndex groups;
  BitIndex members;
  BitIndex peers;  // The slots that start a run of equal values.
  u64* votes;      // By group. Zeroed.
  void* out;
  i64 steps;
  double fraction;
  u32 rows;
  u32 group_count;
  u32 run_count;
};

DEVICE Segment members_of(const MemberArgs& args, u32 group) {
  return ranks_within(args.members, nth_group(args.groups, group));
}

// `choose(members)` gives the rank of a member. Any other rank picks none.
template <typename Choose>
DEVICE void pick_members(const MemberArgs& args, Choose choose) {
  for_each_item(args.group_count, [&](u32 group) {
    const Segment members = members_of(args, group);
    const i64 rank = choose(group, members);
    const bool exists = members.begin <= rank && rank < members.end;
    static_cast<u32*>(args.out)[group] = exists ? args.order[args.members.select(u32(rank))] : args.rows;
  });
}

// For DISTINCT. A FILTER may drop a run's first slot, so it is the first member that stays.
KERNEL(mark_first_members, MemberArgs, MAP_THREADS) {
  write_bitmap_tile(blockIdx.x, args.rows, static_cast<u32*>(args.out), [&](u32 slot) {
    return args.members.has(slot) && args.members.rank(slot) == args.members.rank(group_of(args.peers, slot).begin);
  });
}

KERNEL(count_members, MemberArgs, MAP_THREADS) {
  for_each_item(args.group_count,
                [&](u32 group) { static_cast<u64*>(args.out)[group] = members_of(args, group).length(); });
}

// The members before each group, and then their number.
KERNEL(find_first_ranks, MemberArgs, MAP_THREADS) {
  for_each_item(args.group_count + 1,
                [&](u32 group) { static_cast<u32*>(args.out)[group] = args.members.rank(args.groups.select(group)); });
}

// Positive steps count from the first member, and negative ones from the last.
KERNEL(pick_nth_members, MemberArgs, MAP_THREADS) {
  pick_members(args, [&](u32, Segment members) {
    return args.steps > 0 ? members.begin + args.steps - 1 : members.end + args.steps;
  });
}

// The first member up to which there is that fraction of all.
KERNEL(pick_discrete_percentiles, MemberArgs, MAP_THREADS) {
  pick_members(args, [&](u32, Segment members) {
    return members.begin + max(i64(ceil(args.fraction * members.length())), 1ll) - 1;
  });
}

// A vote has a run's length above its inverted rank, so the longest run wins, and among those the first.
// The maximum does not depend on the order of the atomics. The read before one only spares most of them.
KERNEL(vote_for_modes, MemberArgs, MAP_THREADS) {
  for_each_item(args.run_count, [&](u32 number) {
    const Segment slots = nth_group(args.peers, number), run = ranks_within(args.members, slots);
    const u64 vote = u64(run.length()) << 32 | ~run.begin;
    u64* best = &args.votes[group_number(args.groups, slots.begin)];
    if (run.length() > 0 && vote > load_relaxed(best)) atomicMax(best, vote);
  });
}

KERNEL(pick_modes, MemberArgs, MAP_THREADS) {
  pick_members(args, [&](u32 group, Segment) { return ~u32(args.votes[group]); });
}
