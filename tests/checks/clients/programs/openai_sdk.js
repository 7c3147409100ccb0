// The `openai` package: Chat Completions, and Responses with the history on either side.

import OpenAI from "openai";
import { model, options, prompts, run, streams, system, tools } from "./task.js";

const client = new OpenAI({ maxRetries: 0 });
const functions = tools.map(({ name, description, schema }) => ({ name, description, parameters: schema, strict: false }));

async function chat() {
  /** @type {OpenAI.ChatCompletionMessageParam[]} */
  const messages = [{ role: "system", content: system }];
  /** @type {OpenAI.ChatCompletionTool[]} */
  const offered = functions.map((definition) => ({ type: "function", function: definition }));
  const [api, request] = [client.chat.completions, { model, tools: offered, messages }];
  for (const prompt of prompts) {
    messages.push({ role: "user", content: prompt });
    for (;;) {
      /** @type {OpenAI.ChatCompletion} */
      const completion = await (streams ? api.stream(request).finalChatCompletion() : api.create(request));
      const reply = completion.choices[0].message;
      messages.push(reply);
      const calls = (reply.tool_calls ?? []).filter((call) => call.type === "function");
      for (const { id, function: call } of calls) {
        messages.push({ role: "tool", tool_call_id: id, content: run(call.name, JSON.parse(call.arguments)) });
      }
      if (calls.length === 0) {
        console.log(reply.content);
        break;
      }
    }
  }
}

/** @param {boolean} store */
async function responses(store) {
  /** @type {OpenAI.Responses.FunctionTool[]} */
  const offered = functions.map((definition) => ({ type: "function", ...definition }));
  /** @type {OpenAI.Responses.ResponseInputItem[]} */
  let input = [];
  /** @type {string | undefined} */
  let previous_response_id;
  for (const prompt of prompts) {
    input.push({ role: "user", content: prompt });
    for (;;) {
      const request = { model, instructions: system, tools: offered, store, input, previous_response_id };
      /** @type {OpenAI.Responses.Response} */
      const reply = await (streams ? client.responses.stream(request).finalResponse() : client.responses.create(request));
      previous_response_id = store ? reply.id : undefined;
      input = store ? [] : input.concat(/** @type {typeof input} */ (reply.output));
      const calls = reply.output.filter((item) => item.type === "function_call");
      for (const { call_id, name, arguments: text } of calls) {
        input.push({ type: "function_call_output", call_id, output: run(name, JSON.parse(text)) });
      }
      if (calls.length === 0) {
        console.log(reply.output_text);
        break;
      }
    }
  }
}

await (options.includes("chat") ? chat() : responses(options.includes("stored")));
