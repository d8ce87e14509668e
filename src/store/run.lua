-- Runs a batch of calls. The script is counters.lua, slots.lua, ledger.lua and this file, in that order.
-- The memory store has the same steps in C, and a differential test keeps the two equal: change both or
-- neither. rule.h explains rules and records.
--
--   now      microseconds, from the client's prelude
--   KEYS     the batch's buckets, each once, then their ledgers
--   ARGV[2]  its rules, packed
--   ARGV[3]  bytes, which number things from 1:
--              whether it has sliding windows, slots and ledgers, and how many charges it has
--              for each charge, those of its call: the first, the last gate and the last
--              for each charge: its rule, its key, and the charge before it on that key, or 0
--              for each bucket: its last charge
--   ARGV[4]  32 bytes for each charge up to the last that needs them: the names of its slot and its job
--   ARGV[5…] the keys, in place of KEYS, when they lie in several slots of this Cluster node
--   reply    for each charge the record that its step left, with its ledger's total if it has one; then `now`
--
-- Numbers are whole and below 2^53, so doubles hold them exactly. All reading is done before any writing, and
-- Redis refuses a script for lack of memory at its first write or not at all, so a batch is never half applied.
--
-- All of the script runs for each batch, and each function, and each variable that it borrows from outside,
-- costs an allocation. So a step is made only if the batch uses it, and constants stand beside their use.

local keys, values = KEYS
if #keys > 0 then
  values = call('MGET', unpack(keys))
else
  -- Redis sends no MOVED for a key that was not declared. One command for each key finds any that has moved.
  -- GET is the cheaper, but fails on slots and ledgers.
  local pcall, read = redis.pcall, has_slots + has_ledgers == 0 and 'GET' or 'MGET'
  keys, values = {unpack(ARGV, 5)}, {unpack(ARGV, 5)}
  for key = 1, #keys do
    local found = pcall(read, keys[key])
    if found and found.err then return redis.error_reply('UNDECLARED ' .. found.err) end
    values[key] = found and (read == 'GET' and found or found[1])
  end
end

-- A rule is the arguments of counter_step from `ends` on, then its delivery, its kind, and the tally below which it
-- may take the short cut. A window comes as a moment at which one starts. The gateway works out those of the
-- calendar for the time that it takes this clock to show; if it was wrong, it is told the time and tries again.
local rules, packed = {false}, ARGV[2]
for number = 1, #packed / 92 do
  local GCRA, CALENDAR_WINDOW, SLOTS, WITH_LEDGER = 0, 2, 3, 4
  local rule = {unpack_from('<dBBdddddddddBBd', packed, 92 * number - 91)}
  local origin, period, kind = rule[1], rule[6], rule[14] % WITH_LEDGER
  if kind ~= GCRA and kind ~= SLOTS then rule[1] = now - (now - origin) % period + period end
  if kind == CALENDAR_WINDOW and rule[1] ~= origin + period then return pack('<I7', now) end
  rules[number] = rule
end

-- Each charge starts from what the one before it on its key left, and overwrites nothing. So a call can be run
-- again with nothing to undo but its slots and ledgers.
local plan = {ARGV[3]:byte(5 + 3 * count, -1)}
local records = {false, false} -- by charge: what its key then holds
local expiries, replies        -- by charge: that key's new expiry, or 0 to delete it; a reply other than the record
local charge, refuser, last_refused = 1, 0, 0
while true do
  -- A short cut for what nearly every charge is: one more taken from a counter that has room to spare. It does
  -- what counter_step would.
  for at = 3 * charge, charge > last_refused and 3 * count or 0, 3 do
    local rule, previous = rules[plan[at - 2]], plan[at]
    local value = records[previous] or values[plan[at - 1]]
    if not value or #value ~= 23 then break end
    local tag, time, used, extra = unpack_from('<HI7I7I7', value)
    local expiry = expiries and expiries[previous]
    if time ~= rule[1] then
      if rule[1] ~= 0 or time > now then break end
      local was_full_at = time + used
      time, used = now, was_full_at > now and was_full_at - now or 0
      local full_at = now + used + rule[4]
      if was_full_at < full_at - full_at % 2e6 then expiry = full_at - full_at % 2e6 + 4e6 end
    end
    if tag ~= 0xCA01 or extra ~= 0 or used >= rule[15] then break end
    if expiry then
      expiries = expiries or {}
      expiries[charge] = expiry
    end
    records[charge], charge = pack('<HI7I7I7', tag, time, used + rule[4], 0), charge + 1
  end
  if charge > count then break end

  local SLOTS = 3
  local rule, key, previous = rules[plan[3 * charge - 2]], plan[3 * charge - 1], plan[3 * charge]
  local first, last_gate, last = ARGV[3]:byte(3 * charge + 2, 3 * charge + 4)
  if journal and journal.call ~= first then journal.call, journal.length = first, 0 end
  local value, admitted, refused_here = records[previous] or values[key], charge > last_refused, charge == refuser
  local reply, had_room, write, record
  if rule[14] < SLOTS then
    reply, had_room, write = counter_step(value, now, admitted, refused_here, nil, nil, nil, nil, unpack(rule))
  elseif rule[14] == SLOTS then
    reply, had_room = slots_step(keys[key], charge, admitted, refused_here, rule[13], unpack(rule, 2, 8))
  else
    reply, had_room, write, record = ledger_step(keys[key], value, charge, admitted, refused_here, unpack(rule))
  end
  if write then value = write == 0 and '' or record or reply end
  if not replies then expiries, replies = expiries or {}, {} end
  records[charge], replies[charge] = value, reply
  expiries[charge] = write ~= true and write or expiries[previous]

  -- A call's gates come first, and are charged on the chance that all have room. If one has not, the call is run
  -- again as refused.
  local refuses = admitted and not had_room and charge <= last_gate
  if refuses then refuser, last_refused = charge, last end
  if refuses and charge > first then
    charge = first
    for last = journal and journal.length or 0, 3, -3 do journal[last - 2][journal[last - 1]] = journal[last] end
  else
    charge = charge + 1
  end
end

-- Windows end together, so an expiry is often the one before it.
local latest_expiry, milliseconds
for key = 1, #plan - 3 * count do
  charge = plan[3 * count + key]
  local value, expiry = records[charge], expiries and expiries[charge]
  if not expiry then
    if value ~= values[key] then call('SETRANGE', keys[key], '0', value) end
  elseif expiry == 0 then
    call('DEL', keys[key])
  else
    if expiry ~= latest_expiry then latest_expiry, milliseconds = expiry, format('%d', ceil(expiry / 1000)) end
    call('SET', keys[key], value, 'PXAT', milliseconds)
  end
end
if write_ledgers then write_ledgers() end
if write_slots then write_slots() end

if replies then
  for number, reply in pairs(replies) do records[number] = reply end
end
if count == 1 then return records[1] .. pack('<I7', now) end
records[count + 1] = pack('<I7', now)
return table.concat(records)
