import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import org.apache.activemq.command.ActiveMQMessage;
import org.apache.activemq.filter.MessageEvaluationContext;
import org.apache.activemq.selector.SelectorParser;

/**
 * Asks ActiveMQ's selector engine. Input lines have tab-separated fields: "message" and then a name, a type and a
 * value for each property, or "selector" and an expression. For each selector it prints a letter for each message
 * so far: True, False, Unknown, or Error.
 */
public class Oracle {
    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var messages = new ArrayList<MessageEvaluationContext>();
        var output = new StringBuilder();
        for (String line; (line = input.readLine()) != null; ) {
            String[] fields = line.split("\t", -1);
            if (fields[0].equals("message")) {
                messages.add(message(fields));
                continue;
            }
            try {
                var selector = SelectorParser.parse(fields[1]);
                var letters = new StringBuilder();
                for (var message : messages) {
                    Object verdict = selector.evaluate(message);
                    letters.append(verdict == null ? 'U' : verdict.equals(true) ? 'T' : 'F');
                }
                output.append(letters);
            } catch (Exception error) {
                output.append("E".repeat(messages.size()));
            }
            output.append('\n');
        }
        System.out.print(output);
    }

    static MessageEvaluationContext message(String[] fields) throws Exception {
        var message = new ActiveMQMessage();
        for (int at = 1; at < fields.length; at += 3) {
            String text = fields[at + 2];
            Object value = switch (fields[at + 1]) {
                case "long" -> (Object) Long.valueOf(text);
                case "double" -> (Object) Double.valueOf(text);
                case "boolean" -> (Object) Boolean.valueOf(text);
                default -> text;
            };
            message.setObjectProperty(fields[at], value);
        }
        var context = new MessageEvaluationContext();
        context.setMessageReference(message);
        return context;
    }
}
