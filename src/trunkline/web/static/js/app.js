// What every page does. Listeners sit on the document, so they also serve HTML added later.
import "./copy.js";
import "./dialogs.js";
import "./filter.js";
import "./forms.js";
import { enhance } from "./enhance.js";

enhance(document);
