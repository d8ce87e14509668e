#include "exchange.h"

void mcp_admit(struct exchange *exchange)
{
    exchange_fail(exchange, 501, SLICE("not_supported"));
}
