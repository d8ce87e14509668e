// Checks each object of a manifest against the schema of the Kubernetes API.
import { readFileSync } from "node:fs";
import { parseAllDocuments } from "yaml";

for (const document of parseAllDocuments(readFileSync(process.argv[2], "utf8"))) {
  const object = document.toJS();
  const models = await import(`kubernetes-models/${object.apiVersion}`);
  new models[object.kind](object).validate();
  console.log(`${object.kind} ${object.metadata.name} is valid`);
}
