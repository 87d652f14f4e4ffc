// The API key: requested after a 401 response, and held in sessionStorage until the tab closes.

const STORAGE_KEY = "latentia-key";
const [dialog, input, rejectedMessage, forgetButton] = [
  "key-dialog",
  "key",
  "key-rejected",
  "forget-key",
].map((id) => document.getElementById(id));

export const getStoredKey = () => sessionStorage.getItem(STORAGE_KEY);

function storeKey(key) {
  if (key) sessionStorage.setItem(STORAGE_KEY, key);
  else sessionStorage.removeItem(STORAGE_KEY);
  forgetButton.hidden = !key;
}

/** Resolves to whether a key was entered. Concurrent requests share one dialog. */
export function promptForKey() {
  if (!dialog.open) {
    rejectedMessage.hidden = !getStoredKey();
    storeKey(null);
    dialog.returnValue = "";
    dialog.showModal();
  }
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(Boolean(getStoredKey())), { once: true });
  });
}

dialog.addEventListener("close", () => {
  if (dialog.returnValue === "use") storeKey(input.value.trim());
  input.value = "";
});
forgetButton.hidden = !getStoredKey();
forgetButton.onclick = () => {
  storeKey(null);
  location.reload(); // Also clears the data that was loaded with the key.
};
