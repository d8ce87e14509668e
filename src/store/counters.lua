-- GCRA and the windows: the same step as counter_step in steps.c. See run.lua for the whole script.

local call, pack, unpack_from = redis.call, struct.pack, struct.unpack
local has_sliding, has_slots, has_ledgers, count = ARGV[3]:byte(1, 4)

-- Whether a * b <= c * d. Rounding keeps the order of unequal products; for the rest, Dekker's method gives
-- what each one lost.
local product_at_most = has_sliding == 1 and function(a, b, c, d)
  if a * b ~= c * d then return a * b < c * d end
  local function halves(x)
    local scaled = x * (2 ^ 27 + 1)
    local high = scaled - (scaled - x)
    return high, x - high
  end
  local function rounding_error(x, y)
    local x_high, x_low = halves(x)
    local y_high, y_low = halves(y)
    return x_high * y_high - x * y + x_high * y_low + x_low * y_high + x_low * y_low
  end
  return rounding_error(a, b) <= rounding_error(c, d)
end

-- Takes the stored value, the time, whether the call is admitted so far, and whether this charge is known to
-- refuse it. Then, or nil, the total that is reserved and an amount to give back. Then the rule, in which `ends`
-- is 0 for GCRA.
-- Returns the record, whether it had room, and what to write: nil, true, or the key's new expiry. A write of 0
-- deletes the key.
--
-- A record is a tag, `at`, `used` and `extra`. One string is both the stored value and the reply, so the tag
-- also says whether the last step had room.
local function counter_step(value, now, admitted, refused_here, reserved, reserved_extra, refund, refund_fraction,
                            ends, action, on_refusal, cost, allowance, period, lingers, block_for, cost_fraction,
                            allowance_fraction, denominator, refund_window)
  local RECORD, NO_ROOM, HAD_ROOM, BLOCKED = '<HI7I7I7', 0xCA00, 0xCA01, 0xCA02
  local TAKE, CHECK, FORCE, READ, RESET, UNBLOCK = 0, 1, 2, 3, 4, 5 -- as enum charge_action
  local tag, at, used, extra
  if value and #value == 23 then tag, at, used, extra = unpack_from(RECORD, value) end

  local blocked, had_room, changed, expiry = false
  if tag ~= HAD_ROOM and tag ~= NO_ROOM then
    if tag == BLOCKED and at > now + block_for then
      at, expiry, changed = now + block_for, now + block_for, true
    end
    blocked = tag == BLOCKED and at > now
    if not blocked then at, used, extra = 0, 0, 0 end
  end

  if not blocked then
    local is_gcra, was_full_at = ends == 0, at + used
    if is_gcra then
      if was_full_at < now then used, extra = 0, 0
      elseif at > now then changed = true
      else used = was_full_at - now end
      at = now
    elseif at ~= ends then
      if at > now then changed = true else used, extra = 0, lingers > 0 and at == ends - period and used or 0 end
      at, expiry = ends, ends + lingers
    end
    if reserved and is_gcra then
      if used < reserved or used == reserved and extra < reserved_extra then used, extra = reserved, reserved_extra end
    elseif reserved then
      used, extra = used < reserved and reserved or used, extra < reserved_extra and reserved_extra or extra
    end

    if refused_here then
      had_room = false
    elseif is_gcra then
      had_room = used < allowance or used == allowance and extra <= allowance_fraction
    else
      had_room = used <= allowance and (extra == 0 or lingers == 0
                                        or product_at_most(extra, at - now, allowance - used, period))
    end

    local COUNTS, BLOCKS, ONLY_IF_ADMITTED = 1, 2, 4 -- as enum on_refusal
    if on_refusal >= ONLY_IF_ADMITTED then on_refusal = admitted and on_refusal - ONLY_IF_ADMITTED or 0 end
    if action == FORCE or action == TAKE and (had_room and admitted or on_refusal % 2 == COUNTS) then
      local STEP_MAX = 4e15
      used, extra, changed = used + cost, extra + cost_fraction, true
      if is_gcra and extra >= denominator then used, extra = used + 1, extra - denominator end
      if refund and is_gcra then
        used, extra = used - refund, extra - refund_fraction
        if extra < 0 then used, extra = used - 1, extra + denominator end
        if used < 0 then used, extra = 0, 0 end
      elseif refund and refund_window > now then
        used = used > refund and used - refund or 0
      elseif refund then
        used = used - math.min(refund, cost)
        if lingers > 0 and refund_window == ends - period then
          extra = math.max(extra - math.max(refund - cost, 0), 0)
        end
      end
      if used > STEP_MAX then used = STEP_MAX end
    end
    if not had_room and on_refusal >= BLOCKS and action <= CHECK then
      blocked, at, expiry, changed = true, now + block_for, now + block_for, true
    elseif changed and is_gcra then
      -- A GCRA key's expiry moves in steps, because a write that leaves it alone costs half as much.
      local STEP, full_at = 2e6, at + used
      local rounded = full_at - full_at % STEP
      if was_full_at < rounded or was_full_at >= rounded + STEP then expiry = rounded + 2 * STEP end
    end
  end
  if action == RESET or blocked and action == UNBLOCK then blocked, at, used, extra, changed = false, 0, 0, 0, true end

  return pack(RECORD, blocked and BLOCKED or had_room and HAD_ROOM or NO_ROOM, at, used, extra), had_room,
         changed and action ~= READ and (used == 0 and extra == 0 and not blocked and 0 or expiry or true)
end

-- The steps on slots and ledgers change their tables through `set`, so that a refused call can be undone. For each
-- change of the present call, `journal` has the table, the name and the old value.
local journal, set
if has_slots + has_ledgers > 0 then
  local entries = {call = 0, length = 0, false, false, false, false, false, false}
  journal, set = entries, function(place, name, value)
    local length = entries.length + 3
    entries.length, entries[length - 2], entries[length - 1], entries[length] = length, place, name, place[name]
    place[name] = value
  end
end

-- Redis is slow to turn a number into an argument, and some versions write a round one with an exponent.
local format, ceil = string.format, math.ceil
