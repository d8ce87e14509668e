/* `counts: llm` in a ticket: one meter reads the answer for all such limits. */
#include "catraca/policy/answer.h"
#include "ledger.h"

/* A shadow changes no request. */
struct body_edits ticket_ask_for_usage(struct ticket *ticket, const struct facts *facts)
{
    struct ledger *ledger = ticket->ledger;
    const struct debt *debt;
    if (!ledger || !facts->llm || !facts->llm->edits.count)
        return (struct body_edits){0};
    STAILQ_FOREACH (debt, &ledger->debts, link)
        ledger->hides_usage |= debt->kind == DEBT_LLM && debt_is_owed(debt) && !debt->charge->limit->shadow &&
                               debt->standing->counts->llm.asks_for_usage;
    return ledger->hides_usage ? facts->llm->edits : (struct body_edits){0};
}

static enum llm_framing framing_of(const struct http_response *response)
{
    if (answer_is_lines(response))
        return LLM_LINES;
    return answer_is_events(response) ? LLM_EVENTS : LLM_DOCUMENTS;
}

void llm_debts_start(struct ledger *ledger, const struct http_response *response)
{
    const struct debt *debt;
    STAILQ_FOREACH (debt, &ledger->debts, link)
        if (debt->kind == DEBT_LLM && !ledger->meter)
            ledger->meter = llm_meter_create(framing_of(response), ledger->hides_usage, ledger->arena);
}

int64_t llm_debt_cost(const struct ledger *ledger, const struct debt *debt)
{
    struct llm_tokens tokens;
    int64_t reserved = debt->charge->action == CHARGE_RESERVE ? debt->charge->cost : 0;
    if (!ledger->meter || !llm_meter_tokens(ledger->meter, &tokens)) {
        debt->standing->is_unreported = debt->standing->facts->request->body_length != 0;
        return reserved;
    }
    int64_t cost = units_multiply(llm_units(&tokens, &debt->standing->counts->llm), debt->standing->cost);
    /* A stream that was cut short has told only a part. */
    return ledger->has_whole_body || cost > reserved ? cost : reserved;
}
