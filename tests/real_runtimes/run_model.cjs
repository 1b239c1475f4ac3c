// node run_model.cjs MODEL FEED_AS_JSON: print the runtime's version and the flat outputs.
const fs = require("fs");
const ort = require("onnxruntime-web");

async function main([model, feedFile]) {
  ort.env.wasm.numThreads = 1;
  const feed = {};
  for (const [name, x] of Object.entries(JSON.parse(fs.readFileSync(feedFile)))) {
    feed[name] = new ort.Tensor(x.type, x.type === "int64" ? x.data.map(BigInt) : x.data, x.shape);
  }
  const session = await ort.InferenceSession.create(fs.readFileSync(model));
  const results = await session.run(feed);
  const outputs = session.outputNames.map((name) => Array.from(results[name].data));
  console.log(JSON.stringify({ version: ort.env.versions.web, outputs }));
}

main(process.argv.slice(2));
