// Checks the GraphQL request on standard input against GitHub's schema: its document, then its variables.
const { readFileSync } = require("node:fs");
const { buildClientSchema, getVariableValues, parse, validate } = require("graphql");

const introspection = JSON.parse(readFileSync(`${process.env.NODE_PATH}/@octokit/graphql-schema/schema.json`));
const schema = buildClientSchema(introspection.data ?? introspection, { assumeValid: true });
const { query, variables } = JSON.parse(readFileSync(0));
const document = parse(query);
const errors = [
  ...validate(schema, document),
  ...(getVariableValues(schema, document.definitions[0].variableDefinitions, variables).errors ?? []),
];
errors.forEach((error) => console.error(error.message));
process.exitCode = errors.length === 0 ? 0 : 1;
