// Posts five bodies at once with Node's own clients, and prints what came back.
// Usage: node node_client.js TRANSPORT URL CA_FILE
import { once } from "node:events";
import { readFileSync } from "node:fs";
import http2 from "node:http2";
import https from "node:https";
import { text } from "node:stream/consumers";

const [transport, url, caFile] = process.argv.slice(2);
const ca = readFileSync(caFile);
const body = "0123456789".repeat(30000);
const session = transport.startsWith("h2") ? http2.connect(url, { ca }) : null;

async function post() {
  if (session) {
    const stream = session.request({ ":method": "POST", ":path": "/" }).end(body);
    const [headers] = await once(stream, "response");
    return [headers[":status"], await text(stream)];
  }
  if (transport === "h1-tls") {
    const [response] = await once(https.request(url, { method: "POST", ca }).end(body), "response");
    return [response.statusCode, await text(response)];
  }
  const response = await fetch(url, { method: "POST", body });
  return [response.status, await response.text()];
}

const answers = await Promise.all(Array.from({ length: 5 }, post));
const summaries = answers.map(([status, got]) => [status, got === body ? "echoed" : JSON.parse(got).title]);
process.stdout.write(JSON.stringify(summaries), () => process.exit());
