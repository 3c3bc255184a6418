import { render } from "preact";
import { Gate } from "./page/Gate";

render(<Gate />, document.body);
