#pragma once

#include <string_view>

// The Lua that makes each step atomic. Every script is given the same keys:
//   1 meta       hash: epoch, run, place, revision, deleted, dropped, logged, log_bytes
//   2 rows       hash: key -> value
//   3 revisions  sorted set of the rows' keys
//   4 notes      hash: key -> note
//   5 log        hash: number -> entry
//   6 blocks     hash: digest -> spots, each a byte of tiers and seven of holder
//   7 census     hash: holder -> its count of spots
// Only the first shard has keys 2 to 5. An epoch is text, since Lua's numbers have 53 bits.

namespace kvtier::cluster::lua {

/// ARGV: an epoch to use if a new one is due, and this shard's place among the shards. A server
/// that has restarted, or a replica that has taken over, may have an older copy, so it gets a new
/// epoch too. The script always writes, so that it fails where other writes would.
inline constexpr std::string_view kProbe = R"(
local memory = redis.call('INFO', 'memory')
if string.find(memory, 'maxmemory_policy:allkeys') and not string.find(memory, 'maxmemory:0') then
  return redis.error_reply('KVTIER it may evict the directory; set maxmemory-policy to noeviction')
end
local run = string.match(redis.call('INFO', 'server'), 'run_id:(%x+)') or ''
local meta = redis.call('HMGET', KEYS[1], 'epoch', 'run', 'place')
if meta[3] and meta[3] ~= ARGV[2] then
  return redis.error_reply('KVTIER it was shard ' .. meta[3] .. ', and is now given as ' .. ARGV[2]
    .. '; give every master the same shards in the same order, or use a new --redis-prefix')
end
local epoch = meta[2] == run and meta[1] or ARGV[1]
redis.call('HSET', KEYS[1], 'epoch', epoch, 'run', run, 'place', ARGV[2])
return {epoch})";

/// Starts each script of the first shard.
inline constexpr std::string_view kPrelude = R"(
local meta = redis.call('HMGET', KEYS[1], 'epoch', 'revision', 'deleted', 'dropped', 'logged')
local epoch, revision, deleted = meta[1], tonumber(meta[2] or 0), tonumber(meta[3] or 0)
local dropped, logged = tonumber(meta[4] or 0), tonumber(meta[5] or 0)
if not epoch then return redis.error_reply('LOST it has been emptied') end
)";

/// ARGV: epoch, revision.
inline constexpr std::string_view kPoll = R"(
local since = ARGV[1] == epoch and tonumber(ARGV[2]) or -1
if since > revision then
  redis.call('HDEL', KEYS[1], 'run')
  return redis.error_reply('LOST it has gone back to an older copy')
end
local whole = since < deleted
local time = redis.call('TIME')
local reply = {epoch, revision, whole and 1 or 0, time[1] * 1000 + math.floor(time[2] / 1000), logged}
if since == revision then return reply end
local changed = redis.call('ZRANGEBYSCORE', KEYS[3], whole and 0 or since + 1, '+inf', 'WITHSCORES')
for i = 1, #changed, 2 do
  reply[#reply + 1] = changed[i]
  reply[#reply + 1] = redis.call('HGET', KEYS[2], changed[i]) or ''
  reply[#reply + 1] = changed[i + 1]
end
return reply)";

/// ARGV: epoch, key, revision, value, note.
inline constexpr std::string_view kSwap = R"(
local key = ARGV[2]
if ARGV[1] ~= epoch or tonumber(redis.call('ZSCORE', KEYS[3], key) or 0) ~= tonumber(ARGV[3]) then
  return {0}
end
revision = redis.call('HINCRBY', KEYS[1], 'revision', 1)
if ARGV[4] == '' then
  redis.call('HDEL', KEYS[2], key)
  redis.call('ZREM', KEYS[3], key)
  redis.call('HDEL', KEYS[4], key)
  redis.call('HSET', KEYS[1], 'deleted', revision)
else
  redis.call('HSET', KEYS[2], key, ARGV[4])
  redis.call('ZADD', KEYS[3], revision, key)
  if ARGV[5] ~= '' then redis.call('HSET', KEYS[4], key, ARGV[5]) end
end
return {1})";

/// ARGV: entry.
inline constexpr std::string_view kAppend = R"(
logged = redis.call('HINCRBY', KEYS[1], 'logged', 1)
redis.call('HSET', KEYS[5], logged, ARGV[1])
return {epoch, logged, redis.call('HINCRBY', KEYS[1], 'log_bytes', #ARGV[1])})";

/// ARGV: epoch, number, bytes.
inline constexpr std::string_view kReadLog = R"(
local after = math.min(math.max(ARGV[1] == epoch and tonumber(ARGV[2]) or 0, dropped), logged)
local reply, wanted = {epoch, after + 1}, tonumber(ARGV[3])
for number = after + 1, logged do
  if wanted <= 0 then break end
  reply[#reply + 1] = redis.call('HGET', KEYS[5], number) or ''
  wanted = wanted - #reply[#reply]
end
return reply)";

/// ARGV: epoch, number.
inline constexpr std::string_view kDropLog = R"(
for number = dropped + 1, ARGV[1] == epoch and math.min(tonumber(ARGV[2]), logged) or 0 do
  local size = redis.call('HSTRLEN', KEYS[5], number)
  redis.call('HDEL', KEYS[5], number)
  redis.call('HINCRBY', KEYS[1], 'log_bytes', 0 - size)
  redis.call('HSET', KEYS[1], 'dropped', number)
end
return {})";

/// Starts each script that changes the directory.
inline constexpr std::string_view kDirectoryPrelude = R"(
local call, sub = redis.call, string.sub
local function store(digest, spots)
  if spots == '' then call('HDEL', KEYS[6], digest) else call('HSET', KEYS[6], digest, spots) end
end
local function recount(holder, change)
  if change ~= 0 and call('HINCRBY', KEYS[7], holder, change) == 0 then call('HDEL', KEYS[7], holder) end
end
)";

/// ARGV: holder, and the changes, each a digest and a byte of tiers.
inline constexpr std::string_view kApply = R"(
local holder, changes, gained = ARGV[1], ARGV[2], 0
for at = 1, #changes, 17 do
  local digest, tiers = sub(changes, at, at + 15), sub(changes, at + 16, at + 16)
  local spot = tiers == '\0' and '' or tiers .. holder
  if spot ~= '' and call('HSETNX', KEYS[6], digest, spot) == 1 then
    gained = gained + 1
  else
    local old = call('HGET', KEYS[6], digest) or ''
    local found = string.find(old, holder, 2, true)
    while found and found % 8 ~= 2 do found = string.find(old, holder, found + 1, true) end
    local new = found and sub(old, 1, found - 2) .. spot .. sub(old, found + 7) or old .. spot
    if new ~= old then store(digest, new) end
    gained = gained + (#new - #old) / 8
  end
end
recount(holder, gained)
return {})";

/// ARGV: cursor, and the dead holders. A full server lets a script go on if it starts by deleting.
inline constexpr std::string_view kSweep = R"(
call('HDEL', KEYS[1], '')
local swept = {}
for at = 1, #ARGV[2], 7 do swept[sub(ARGV[2], at, at + 6)] = 0 end
local scan = call('HSCAN', KEYS[6], ARGV[1], 'COUNT', 1000)
local entries, seen = scan[2], {}
for i = 1, #entries, 2 do
  local digest, old, kept = entries[i], entries[i + 1], {}
  if not seen[digest] then
    for at = 1, #old, 8 do
      local holder = sub(old, at + 1, at + 7)
      if swept[holder] then swept[holder] = swept[holder] + 1 else kept[#kept + 1] = sub(old, at, at + 7) end
    end
    if #kept * 8 < #old then
      seen[digest] = true
      store(digest, table.concat(kept))
    end
  end
end
for holder, count in pairs(swept) do recount(holder, 0 - count) end
return {scan[1]})";

/// The keys are counts, instead. ARGV: milliseconds to live.
inline constexpr std::string_view kCountHits = R"(
local counts = {}
for i, key in ipairs(KEYS) do
  counts[i] = redis.call('INCR', key)
  redis.call('PEXPIRE', key, ARGV[1])
end
return counts)";

}  // namespace kvtier::cluster::lua
