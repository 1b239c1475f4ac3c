const CARDS_AT_FIRST = 12;
const CARDS_AT_A_TIME = 120;

function describeTensor(tensor) {
  const span = (low, high) => `${format(low)} to ${format(high)}`;
  const method = tensor.method ? ` (${tensor.method})` : "";
  return [
    ["Seen", tensor.min == null ? "no finite value" : span(tensor.min, tensor.max)],
    ["Range", tensor.range ? span(...tensor.range) + method : "none chosen"],
    ["Clipped", tensor.clipped != null && formatShare(tensor.clipped)],
    ["Scale", tensor.scale != null && `${format(tensor.scale)}, zero point ${tensor.zero_point ?? 0}`],
    ["Batches", tensor.batches.toLocaleString("en")],
    ["Not finite", tensor.non_finite > 0 && tensor.non_finite.toLocaleString("en")],
    ["Feeds", tensor.feeds],
    ["Rescaled", tensor.rescaled_from && `from ${tensor.rescaled_from}`],
  ].filter(([, value]) => value);
}

// Cards are made only for the tensors on show, so a page with thousands opens at once.
function enableTensorCards(section) {
  const tensors = JSON.parse(section.querySelector("script").textContent);
  const template = section.querySelector("template").content.firstElementChild;
  const cards = section.querySelector(".cards");
  const search = section.querySelector("input");
  const order = section.querySelector("select");
  const more = section.querySelector(".more");
  const weights = {
    ranged: (tensor) => (tensor.range ? 1 : 0),
    clipped: (tensor) => tensor.clipped ?? -1,
    width: (tensor) => tensor.max - tensor.min,
  };
  let chosen = [];

  function showMore(count) {
    const shown = cards.childElementCount;
    for (const tensor of chosen.slice(shown, shown + count)) {
      const card = template.cloneNode(true);
      card.classList.toggle("unranged", !tensor.range);
      card.querySelector("h3").textContent = tensor.name;
      for (const [label, value] of describeTensor(tensor)) {
        card.querySelector("dl").append(element("dt", label), element("dd", value));
      }
      if (tensor.histogram) drawHistogram(card, tensor);
      else card.querySelector("svg").remove();
      cards.append(card);
    }
    showCount(section, cards.childElementCount, chosen.length, CARDS_AT_A_TIME);
  }

  function show(selection) {
    chosen = selection;
    cards.replaceChildren();
    showMore(CARDS_AT_FIRST);
  }

  function filter() {
    const wanted = search.value.trim().toLowerCase();
    const weight = weights[order.value];
    const matching = tensors.filter(({ name, feeds }) =>
      `${name} ${feeds}`.toLowerCase().includes(wanted),
    );
    show(matching.sort((a, b) => weight(b) - weight(a)));
  }

  search.addEventListener("input", filter);
  order.addEventListener("change", filter);
  more.addEventListener("click", () => showMore(CARDS_AT_A_TIME));
  document.addEventListener("click", ({ target }) => {
    const tensor = tensors[target.dataset.tensor];
    if (!tensor) return;
    search.value = tensor.name;
    show([tensor]);
    section.scrollIntoView();
  });
  filter();
}

document.querySelectorAll("#tensors").forEach(enableTensorCards);
